"""The works that a Methods section may cite."""

from counterbold.data.brain.places import AAL_CREDIT

REFERENCES = {  # by how the text cites them
    "Atad et al., 2022": "Atad, M., Dmytrenko, V., Li, Y., Zhang, X., Keicher, M., Kirschke, J., "
    "et al. (2022). CheXplaining in style: Counterfactual explanations for chest X-rays using "
    "StyleGAN. arXiv:2207.07553.",
    "Augustin et al., 2022": "Augustin, M., Boreiko, V., Croce, F., & Hein, M. (2022). Diffusion "
    "visual counterfactual explanations. Advances in Neural Information Processing Systems, 35.",
    "Bedel and Çukur, 2023": "Bedel, H. A., & Çukur, T. (2023). DreaMR: Diffusion-driven "
    "counterfactual explanation for functional MRI. arXiv:2307.09547.",
    "Bedel et al., 2023": "Bedel, H. A., Sivgin, I., Dalmaz, O., Dar, S. U. H., & Çukur, T. "
    "(2023). BolT: Fused window transformers for fMRI time series analysis. Medical Image "
    "Analysis, 88, 102841.",
    "Choi et al., 2018": "Choi, Y., Choi, M., Kim, M., Ha, J.-W., Kim, S., & Choo, J. (2018). "
    "StarGAN: Unified generative adversarial networks for multi-domain image-to-image translation. "
    "Proceedings of the IEEE Conference on Computer Vision and Pattern Recognition, 8789–8797.",
    "Cohen et al., 2021": "Cohen, J. P., Brooks, R., En, S., Zucker, E., Pareek, A., Lungren, "
    "M. P., et al. (2021). Gifsplanation via latent shift: A simple autoencoder approach to "
    "counterfactual generation for chest X-rays. Medical Imaging with Deep Learning, Proceedings "
    "of Machine Learning Research, 143.",
    "Haufe et al., 2014": "Haufe, S., Meinecke, F., Görgen, K., Dähne, S., Haynes, J.-D., "
    "Blankertz, B., et al. (2014). On the interpretation of weight vectors of linear models in "
    "multivariate neuroimaging. NeuroImage, 87, 96–110.",
    "Jeanneret et al., 2022": "Jeanneret, G., Simon, L., & Jurie, F. (2022). Diffusion models "
    "for counterfactual explanations. Proceedings of the Asian Conference on Computer Vision.",
    "Korn and Graubard, 1998": "Korn, E. L., & Graubard, B. I. (1998). Confidence intervals for "
    "proportions with small expected number of positive counts estimated from survey data. Survey "
    "Methodology, 24, 193–201.",
    "Matsui et al., 2022": "Matsui, T., Taki, M., Pham, T. Q., Chikazoe, J., & Jimura, K. "
    "(2022). Counterfactual explanation of brain activity classifiers using image-to-image "
    "transfer by generative adversarial network. Frontiers in Neuroinformatics, 15, 802938.",
    "Nichols and Holmes, 2002": "Nichols, T. E., & Holmes, A. P. (2002). Nonparametric "
    "permutation tests for functional neuroimaging: A primer with examples. Human Brain Mapping, "
    "15, 1–25.",
    "Reynaud et al., 2022": "Reynaud, H., Vlontzos, A., Dombrowski, M., Gilligan Lee, C., Beqiri, "
    "A., Leeson, P., et al. (2022). D'ARTAGNAN: Counterfactual video generation. Medical Image "
    "Computing and Computer Assisted Intervention (MICCAI 2022).",
    "Rodríguez et al., 2021": "Rodríguez, P., Caccia, M., Lacoste, A., Zamparo, L., Laradji, I., "
    "Charlin, L., et al. (2021). Beyond trivial counterfactual explanations with diverse valuable "
    "explanations. Proceedings of the IEEE/CVF International Conference on Computer Vision, "
    "1056–1065.",
    "Rolls et al., 2020": str(AAL_CREDIT.citation),
    "Sanchez and Tsaftaris, 2022": "Sanchez, P., & Tsaftaris, S. A. (2022). Diffusion causal "
    "models for counterfactual estimation. Conference on Causal Learning and Reasoning, "
    "Proceedings of Machine Learning Research, 177.",
    "Šidák, 1967": "Šidák, Z. (1967). Rectangular confidence regions for the means of multivariate "
    "normal distributions. Journal of the American Statistical Association, 62, 626–633.",
    "Simonyan and Zisserman, 2015": "Simonyan, K., & Zisserman, A. (2015). Very deep "
    "convolutional networks for large-scale image recognition. International Conference on "
    "Learning Representations.",
    "Wilson, 1927": "Wilson, E. B. (1927). Probable inference, the law of succession, and "
    "statistical inference. Journal of the American Statistical Association, 22, 209–212.",
    "Winkler et al., 2014": "Winkler, A. M., Ridgway, G. R., Webster, M. A., Smith, S. M., & "
    "Nichols, T. E. (2014). Permutation inference for the general linear model. NeuroImage, 92, "
    "381–397.",
    "Winkler et al., 2015": "Winkler, A. M., Webster, M. A., Vidaurre, D., Nichols, T. E., & "
    "Smith, S. M. (2015). Multi-level block permutation. NeuroImage, 123, 253–268.",
}


def cited_in(text: str) -> list[str]:
    """List the full references of the works that a text cites."""
    return [full for citation, full in REFERENCES.items() if citation in text]
